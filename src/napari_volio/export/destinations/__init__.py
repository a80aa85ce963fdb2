"""Where an export can go. Each format has a module, and a row in `table`."""
