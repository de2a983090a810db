"""Speed measurements. Run them from the repository's root, on an idle machine."""
