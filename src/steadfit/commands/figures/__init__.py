"""`steadfit figures`: the report's charts and tables, as files for a paper."""
