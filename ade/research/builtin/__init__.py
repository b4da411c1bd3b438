"""The built-in researcher in the seats of open research. It is a search program, and knows no results beforehand."""
