"""From a task to a reply, on a site's own rows. Nothing here opens a socket."""
