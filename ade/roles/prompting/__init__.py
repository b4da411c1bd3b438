"""From a view to the text, tables and schemas that an agent is shown."""
