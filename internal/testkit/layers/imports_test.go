// Package layers holds the imports of all the modules to the table in docs/architecture.md.
package layers

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/gpuasync/gpuasync/"

// rows is the row of each entry in the manual's table of packages, from the top.
type rows map[string]int

func readRows(t *testing.T) rows {
	page, err := os.ReadFile("docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "| Package | Job |")
	table, _, _ = strings.Cut(table, "\n#")
	entry, r := regexp.MustCompile("`([^`]+)`"), rows{}
	for row, line := range strings.Split(table, "\n") {
		packages, _, _ := strings.Cut(line, " | ")
		for _, match := range entry.FindAllStringSubmatch(packages, -1) {
			r[match[1]] = row
			if _, err := os.Stat(strings.TrimSuffix(match[1], "/...")); err != nil {
				t.Error(err)
			}
		}
	}
	return r
}

func (r rows) of(t *testing.T, pkg string) int {
	row, ok := r[pkg]
	for dir := pkg; !ok && dir != "."; dir = path.Dir(dir) {
		row, ok = r[dir+"/..."]
	}
	if !ok {
		t.Fatalf("the table lacks %s", pkg)
	}
	return row
}

func TestImportsPointDown(t *testing.T) {
	t.Chdir("../../..")
	r := readRows(t)
	err := fs.WalkDir(os.DirFS("."), ".", func(name string, entry fs.DirEntry, err error) error {
		switch base := path.Base(name); {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (base[0] == '.' || base == "testdata"):
			return fs.SkipDir
		case path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") || name == base:
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		own := r.of(t, path.Dir(name))
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			if pkg, ours := strings.CutPrefix(imported, module); ours && r.of(t, pkg) <= own {
				t.Errorf("%s imports %s, which is not below it", name, pkg)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
