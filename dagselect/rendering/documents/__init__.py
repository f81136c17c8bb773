"""Self-contained documents. Each format adds a frame and figures to its block renderer."""

lazy from dagselect.rendering.documents.document import Document, DocumentElement, Illustration
lazy from dagselect.rendering.documents.writer import check_output_path, write_document

__all__ = ["Document", "DocumentElement", "Illustration", "check_output_path", "write_document"]
