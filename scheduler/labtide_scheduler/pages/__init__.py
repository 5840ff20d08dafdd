"""Lays views out as HTML and SVG, for the web page, the report and notebooks. It does no I/O and keeps no state."""
