"""Tools, `output=`, and the schema checks that hold a model to them."""
