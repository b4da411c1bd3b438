"""The built-in researcher in the roles of open research. It is a search program, and knows no results beforehand."""
