"""From paths to vehicles, crossings, movements and totals. Tables go in and tables come out, with no files."""
