"""Record bytes and data files, turned into text. Knows no model."""
