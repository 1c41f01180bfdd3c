"""What a notebook shows: escaped HTML, and pictures of layouts. It knows only `layout`."""
