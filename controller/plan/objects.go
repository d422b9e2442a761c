package plan

import (
	"errors"

	"etcd-manager/internal/model"
)

// Serve runs the step's command beside the loop: a restore-objects, or the flush before one.
type Serve struct{}

func (Serve) Kind() model.StepKind { return model.StepServe }

// serveBesideLoop starts a command's job, and ends the command when that has ended.
func (p *planner) serveBesideLoop(c *model.Command) *Step {
	doing := "putting objects back"
	if c.Kind == model.CommandFlush {
		doing = "storing the latest changes"
	}
	id := model.JobID(c.ID)
	switch job, older := p.Self.Request, p.olderVoters(); {
	case job.Succeeded(id):
		return finish(c, model.CommandSucceeded, "%s", job.Summary)
	case job.ID == id && (job.Refused || c.Kind == model.CommandFlush && !job.Running()):
		return finish(c, model.CommandFailed, "%s", job.Error)
	case job.ID == id && job.Hopeless():
		return finish(c, model.CommandFailed, "%s: %s; what was done stays, and repeating the command does the rest", doing, job.Error)
	case job.ID == id && !mayRetry(&p.Self, job):
		return waitStep(model.RuleCommand, "%s%s", doing, after(": ", job.Error)).at(job.Percent)
	case job.Running():
		return waitStep(model.RuleCommand, "%s waits for %s", c.Kind, job.ID)
	case c.Kind == model.CommandFlush && len(p.commands(putsObjectsBack)) > 0:
		return nil // They share one job, and the next plan should see what this one writes.
	case c.Kind == model.CommandRestoreObjects && len(older) > 0:
		return finish(c, model.CommandFailed, "the manager of %s is too old for %s: upgrade it", model.JoinNames(older), c.Kind)
	}
	return step(Serve{}, model.RuleCommand, "%s", doing)
}

func putsObjectsBack(c model.Command) bool { return c.Kind == model.CommandRestoreObjects }

// gateServe lets a request run only while the generation serves here, and the store is its own.
func gateServe(o *Observation, s Step) error {
	switch conflict := o.StoreConflict(); {
	case conflict != "":
		return errors.New(conflict)
	case s.Command == nil || !o.Self.Serves(o.Token()) || o.agreementOpen():
		return errors.New("this member's etcd does not serve")
	}
	return nil
}
