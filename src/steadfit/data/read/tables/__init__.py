"""Tables: their files, columns and rows."""
