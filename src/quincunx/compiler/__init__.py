"""A jaxpr goes in and machine code comes out. Nothing here knows any statistics."""
