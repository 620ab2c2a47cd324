"""Judging a chunk that is not there. Reads, `verify`, exports and coordinates all ask here."""


def absence_is_fill(fill_value: object, fill_missing: bool) -> bool:
    """Tell whether an absent chunk stands for its array's fill value, and not for lost data.

    zarr omits a chunk that is all fill value. Where that value is NaN, a lost file is the likelier cause,
    unless the config says `missing_chunks: fill`.
    """
    is_nan = fill_value == "NaN" or fill_value != fill_value
    return fill_missing or not is_nan
