"""From files to values: bytes, JSON records, fields, times and block ids. It knows no format."""
