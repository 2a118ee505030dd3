"""What `chat` needs: conversations, the templates that write them out, and where the answers then lie."""
