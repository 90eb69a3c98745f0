"""One YAML description per dataset, and the files of the bundled `sample`."""
