"""Listen address, form parsing, template rendering and formatting."""
