package main

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"k8s.io/klog/v2"
)

func TestJSONLinesFollowTheVerbosity(t *testing.T) {
	defer klog.CaptureState().Restore()
	var out strings.Builder
	if err := setUpLogging(&out, true, 2); err != nil {
		t.Fatal(err)
	}
	log := klog.FromContext(t.Context()).WithValues("cluster", "main")
	log.Info("plain", "level", "warn")
	log.V(2).Info("detail")
	log.V(3).Info("hidden")
	log.Error(errors.New("why"), "failed")
	klog.Infof("from a %s", "library")

	type line struct{ Level, Msg, Cluster, Err string }
	var got []line
	for text := range strings.Lines(out.String()) {
		var l line
		if err := json.Unmarshal([]byte(text), &l); err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		got = append(got, l)
	}
	want := []line{{"INFO", "plain", "main", ""}, {"DEBUG", "detail", "main", ""}, {"ERROR", "failed", "main", "why"}, {"INFO", "from a library", "", ""}}
	if !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
