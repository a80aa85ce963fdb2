"""One module for each tool whose metadata we understand. Each has a row in the registry."""
