"""The file formats that can be imported or exported: their layouts, importers and exporters."""
