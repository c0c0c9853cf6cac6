"""What each page shows. Its template has the same name as its path."""
