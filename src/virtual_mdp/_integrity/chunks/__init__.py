"""The chunks behind a Plan: listing them, taking their checksums, and comparing those with a ledger."""
