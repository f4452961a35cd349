"""The day, week, month and agenda views of all sessions' schedules."""

from functools import partial

from starlette.responses import Response

from rota.v1.schedule_pb2 import GetAgendaRequest, ListRoutinesRequest
from rota_console.pages.request_context import RequestContext, build_get_route
from rota_console.view_models import calendar_layout
from rota_console.view_models.periods import CalendarPeriod, CalendarViewName, parse_date


async def show_home(context: RequestContext) -> Response:
    """Render the welcome page if there are no routines, else the view for the screen width."""
    is_narrow_screen = "rota-narrow" in context.request.headers
    return await show_calendar(
        context, view="agenda" if is_narrow_screen else "week", welcome_if_empty=True
    )


async def show_calendar(
    context: RequestContext, *, view: CalendarViewName, welcome_if_empty: bool = False
) -> Response:
    period = CalendarPeriod.from_anchor(
        parse_date(context["day"]) if context["day"] else context.formatter.today, view
    )
    agenda = await context.schedule.GetAgenda(
        GetAgendaRequest(
            session=context["session"],
            from_day=str(period.days[0]),
            days=len(period.days),
            zone=context.formatter.zone.key,
        )
    )
    items = list(agenda.items)
    if welcome_if_empty and not items and not await _has_routines(context):
        return await context.render_page("welcome.html")
    template_values = {
        "period": period,
        "month": CalendarPeriod.from_anchor(period.anchor, "month"),
        "selected_session": context["session"],
    }
    if view == "week":
        week = calendar_layout.build_week_layout(items, period.days, context.formatter)
        return await context.render_page("week.html", week=week, **template_values)
    line_limits = {
        "month": calendar_layout.MAX_LINES_PER_MONTH_DAY,
        "agenda": calendar_layout.MAX_LINES_PER_AGENDA_DAY,
    }
    cells = calendar_layout.build_day_cells(
        items, period.days, max_lines=line_limits.get(view, len(items))
    )
    return await context.render_page(
        "month.html" if view == "month" else "agenda.html", cells=cells, **template_values
    )


async def _has_routines(context: RequestContext) -> bool:
    return bool((await context.schedule.ListRoutines(ListRoutinesRequest(all=True))).routines)


ROUTES = [
    build_get_route("/", show_home),
    build_get_route("/day", partial(show_calendar, view="day")),
    build_get_route("/week", partial(show_calendar, view="week")),
    build_get_route("/month", partial(show_calendar, view="month")),
    build_get_route("/agenda", partial(show_calendar, view="agenda")),
]
