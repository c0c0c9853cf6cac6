"""The stored format as pure functions: events, records, hashes, Merkle trees and signed notes."""
