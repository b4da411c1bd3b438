"""What ADE itself says to a model in an episode."""

MALFORMED = "Error: that call could not be read."
UNKNOWN_TOOL = "Error: there is no such tool. Use one of: {names}"
FAILED = "Error: {message}"
CUT = " [{count:,} more characters were cut]"

CALL_OPEN, CALL_CLOSE = "<tool_call>", "</tool_call>"
OFFER = f"""You can call these tools:
{{tools}}

To call one, write {CALL_OPEN}{{{{"name": NAME, "arguments": {{{{...}}}}}}}}{CALL_CLOSE} and end your turn."""
RESULT = "<tool_response>{result}</tool_response>"
"""These two are for a model whose chat template knows no tools."""
