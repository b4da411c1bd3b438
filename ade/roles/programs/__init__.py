"""The programs that can play a role from a folder: any command, and the coding agents that ADE knows by name."""
