"""`ade export --for`: a Trial in the terms of TRL or of verl."""
