"""The processes of a crawl and the pipes between them."""
