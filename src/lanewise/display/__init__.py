"""What users are shown: tables, escaped HTML, and pictures of layouts. It knows only `layout`."""
