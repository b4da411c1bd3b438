"""`ade compare`: arms that the user brings, set beside the first of them on paired seeds."""
