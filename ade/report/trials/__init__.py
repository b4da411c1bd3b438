"""The reports and pages of a Run of Plans and Trials."""
