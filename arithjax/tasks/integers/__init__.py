"""Tasks about integers. Nothing outside this package knows of digits, bases or signs."""
