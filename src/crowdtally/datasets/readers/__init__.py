"""One parser per label format. Each turns a file into annotations and touches no image."""
