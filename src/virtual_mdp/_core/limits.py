"""Bounds far above real use, which turn runaway input into a quick refusal."""

CONFIG_BYTES = 8 * 2**20
CONFIG_VALUES = 1_000_000  # with every alias expanded
CONFIG_CHARACTERS = 4 * CONFIG_BYTES  # with every alias expanded
CONFIG_NESTING = 50
LABEL_FILE_BYTES = 256 * 2**20
CHAIN_DEPTH = 32  # configs that are each the base of the next
DERIVATION_STEPS = 10_000  # fields behind one derived feature
WINDOW_TERMS = 100_000_000  # the steps of a window, times those of its datastore
INTERPOLATED_STEPS = 10_000_000
DECODED_CHUNK_BYTES = 8 * 2**30
DIMENSION_LENGTH = 100_000_000  # also of the stacked grid
CHUNKS_OF_A_VARIABLE = 100_000_000
GENERATED_REFERENCES = 5_000_000  # by the `gen` of one kerchunk document
TEMPLATE_CHARACTERS = 4096  # of a kerchunk template, and of any text that it makes
