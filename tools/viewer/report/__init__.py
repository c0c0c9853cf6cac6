"""The audit report: one HTML file, made from the viewer's templates."""
