"""The page functions. Each returns the values for the template that has the name of the page's path."""
