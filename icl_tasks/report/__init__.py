"""Renders sections as a page, Markdown, LaTeX, figures and terminal text. It computes nothing."""
