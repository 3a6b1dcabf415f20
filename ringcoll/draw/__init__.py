"""Pictures. A fabric is laid out, wired and made into one scene, which is saved as SVG, as PNG or in a page."""
