"""Read sample sheets: CSV, TSV, JSON and workbooks, as people really save them."""
