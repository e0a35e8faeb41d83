"""What a site's diagnostics look like on a page: its own, or the lab's about all sites. Nothing here imports torch."""
