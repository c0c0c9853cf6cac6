"""The backend that keeps a store in a folder, with LMDB."""
