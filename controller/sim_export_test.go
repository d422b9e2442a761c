package controller

import (
	"time"

	"etcd-manager/internal/model"
)

// SimTimers lets the simulator run the real timers.
type SimTimers struct{ t timers }

func (s *SimTimers) Update(o *model.Observation) { s.t.update(o) }

func (s *SimTimers) NoteResult(now time.Time, step model.Step, err error) {
	s.t.noteResult(now, step, err)
}

func SimSummarize(o *model.Observation) model.Status { return summarize(o) }

func SimCoordinates(o *model.Observation) bool { return newPlanner(o).coordinator() == o.Self.Name }

func SimBacksUp(o *model.Observation) bool { return backsUp(o) }

func SimPlan(o model.Observation) model.Step { return plan(o) }

func SimSurveys(o *model.Observation) bool { return surveys(o) }

func SimPublishes(o *model.Observation, s model.Step) bool { return publishes(o, s) }

func SimReportInterval(s model.Status) time.Duration { return reportInterval(s) }
