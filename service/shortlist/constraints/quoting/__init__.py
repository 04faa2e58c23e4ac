"""The mask for verbatim values. A library's grammar leaves holes, and quotations fill them."""
