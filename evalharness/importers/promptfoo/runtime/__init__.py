"""Files that the import copies into the user's project. They import nothing from this package.

Previously generated files call their public functions, so those names and signatures must not change.
"""
