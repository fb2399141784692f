"""A removal request and its record, by which any stage recognises removed text."""
