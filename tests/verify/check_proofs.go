// Checks eventstore's checkpoints and proofs with golang.org/x/mod, which knows nothing of eventstore.
// It reads a case a line, and prints whether it holds.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type testCase struct {
	Key, Checkpoint, Since, Proves, SigningKey string
	Seq                                        int64
	Hash                                       []byte
	Path                                       []tlog.Hash
	Leaves                                     [][]byte
}

func open(text, key string) (int64, tlog.Hash, error) {
	verifier, err := note.NewVerifier(key)
	if err != nil {
		return 0, tlog.Hash{}, err
	}
	opened, err := note.Open([]byte(text), note.VerifierList(verifier))
	if err != nil {
		return 0, tlog.Hash{}, err
	}
	lines := strings.Split(opened.Text, "\n")
	size, _ := strconv.ParseInt(lines[1], 10, 64)
	root, err := tlog.ParseHash(lines[2])
	return size, root, err
}

func rootOf(leaves [][]byte) tlog.Hash {
	var stored []tlog.Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (found []tlog.Hash, _ error) {
		for _, index := range indexes {
			found = append(found, stored[index])
		}
		return found, nil
	})
	for number, leaf := range leaves {
		hashes, _ := tlog.StoredHashes(int64(number), leaf, reader)
		stored = append(stored, hashes...)
	}
	root, _ := tlog.TreeHash(int64(len(leaves)), reader)
	return root
}

func check(c testCase) error {
	size, root, err := open(c.Checkpoint, c.Key)
	if err != nil {
		return err
	}
	switch c.Proves {
	case "inclusion":
		return tlog.CheckRecord(c.Path, size, root, c.Seq-1, tlog.RecordHash(c.Hash))
	case "consistency":
		oldSize, oldRoot, err := open(c.Since, c.Key)
		if err != nil {
			return err
		}
		return tlog.CheckTree(c.Path, size, root, oldSize, oldRoot)
	}
	if size != int64(len(c.Leaves)) || root != rootOf(c.Leaves) {
		return errors.New("another root")
	}
	_, err = note.NewSigner(c.SigningKey)
	return err
}

func main() {
	for decoder := json.NewDecoder(os.Stdin); decoder.More(); {
		var c testCase
		if err := decoder.Decode(&c); err != nil {
			panic(err)
		}
		fmt.Println(check(c) == nil)
	}
}
