package gcs_test

import (
	"fmt"
	"net/http"
	"testing"
)

func TestAnObjectWithNoCreationTimeIsNotAncient(t *testing.T) {
	s := serve(t, "bucket", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"kind":"storage#objects","items":[{"name":"path/a","size":"1","updated":"2026-01-02T03:04:05Z"}]}`)
	})
	if all, err := s.List(t.Context(), ""); err != nil || len(all) != 1 || all[0].Modified.Year() != 2026 {
		t.Errorf("List = %v, %v", all, err)
	}
}
