"""Declarations as frozen records. Each prints as a spec that parses back to the same record."""
