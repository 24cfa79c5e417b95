"""The recipes, and one preset for each kind of data: everything that `auto` means."""
