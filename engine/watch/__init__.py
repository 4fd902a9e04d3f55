"""What a crawl shows of itself: metrics, status and diagnosis."""
