"""Reading text files as streams of records, and writing files safely."""
