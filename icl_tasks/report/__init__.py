"""From stored results to findings, and from findings to a page, tables and figures."""
